"""What a fit needs from its host: cores, threads, signals and a clock."""
