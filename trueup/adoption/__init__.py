"""Reading an application's own list of workspaces, for `import` and `compare`."""
