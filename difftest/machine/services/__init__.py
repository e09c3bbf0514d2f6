"""What a runtime does for a kernel that prints or asserts, where there is no runtime."""
