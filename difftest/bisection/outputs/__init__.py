"""Works back from wrong outputs to the instructions behind them."""
