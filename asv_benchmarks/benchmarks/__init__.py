"""The asv suite, and the workloads and checks that it shares with the scripts beside it."""
