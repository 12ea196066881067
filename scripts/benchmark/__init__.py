"""Speed against the peers, exact resume after a kill, and memory."""
