"""Ray: the embedded cluster, placement, training, sweeps, and jobs on the user's cluster.

`training` and `tuning` import Ray. On this machine, import them only inside `embedded_ray`.
"""
