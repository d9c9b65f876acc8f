"""The Faust app: partition agent, mailboxes, reconciler and timers."""
