"""What must lie between two instructions where the hardware does not stall. Each family of rules is a module."""
