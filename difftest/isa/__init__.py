"""Targets, instruction encodings, and the decoder, encoder and printer built on them."""
