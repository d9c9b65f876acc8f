"""What is wrong with an installation or a workspace, and why, as data. The commands and the console only show it."""
