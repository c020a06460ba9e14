"""Device families. `family.py` says what one is, and each package here is one.

To add a family, subclass `Accelerator` from `accelerator.py`, give it a `name`, and write
`discover`. That returns the cores, each with the variables that pin a worker to it. `--cores NAME`,
locking, `doctor`, `check-hardware` and `call:` workloads then work on the new devices. A backend
can use them if its `kinds` name the family, or the family's `backends` name it. The other members,
such as `sensors` and `rules`, are optional.

Register the family in `registry.py`, or from a package of your own:

    [project.entry-points."percore.devices"]
    mine = "my_package:MyFamily"

`tests/stand_ins/abacus/` is a whole made-up family. Unlike the backends' interface, this one may
still change between releases.
"""
