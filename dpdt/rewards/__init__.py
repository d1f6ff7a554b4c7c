"""Learning from rewards: models of the world, the choice of episodes, and improvement in imagination."""
