"""What every process has, whatever its job: settings, logs, metrics, errors and batching."""
