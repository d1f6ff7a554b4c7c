"""The typed plan of each stage. Each has its own file, so that a change to one reruns no other stage."""
