"""Ray: the embedded cluster, workers, and jobs on a cluster of the user's."""
