"""What is wrong with an installation or a workspace, and why, as data. The commands only print it."""
