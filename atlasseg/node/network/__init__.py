"""The node's two roles on the network: it stores what callers send, and sends its results."""
