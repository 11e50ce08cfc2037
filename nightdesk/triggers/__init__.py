"""What starts an automation, and when."""
