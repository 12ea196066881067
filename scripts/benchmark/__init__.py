"""Speed against the peers, tuning, overheads, exact resume after a kill, and memory."""
