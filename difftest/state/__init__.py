"""Guest memory, wave state, and the interface through which hooks observe them."""
