"""Learning from outcomes and rewards: the choice of episodes, world models, and improvement in them."""
