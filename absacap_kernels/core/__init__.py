"""What every op shares: its description, its checks, the choice of a back end, and the way into autograd."""
