"""The client's side of an output whose parts lie on its hosts' own drives.

`locating` asks the hosts which parts they have, `keeper` looks after a run's parts, `balancing` evens them out, and
`sources` lets a later run read them.
"""
