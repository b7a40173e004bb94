from . import routing
from .votes import SharedVotes

state = routing.state
forward, backward = routing.launchers(SharedVotes, "p", "w_in", "w_out")
