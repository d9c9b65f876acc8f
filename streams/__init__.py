"""What comes in: the webhook gateway, signatures, the topic and its record."""
