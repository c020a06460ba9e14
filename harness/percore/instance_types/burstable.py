"""Tells from its name whether an instance type runs on CPU credits."""

from __future__ import annotations

import re

from percore.instance_types.best_case import UNLABELLED

_BURSTABLE = re.compile(
    r"""
    (?<![a-z0-9])(                 # The name may have a prefix, as in aws/t3.large or ml.t3.large.
    (t1|t2|t3|t3a|t4g)\.\w+        # AWS
    | [cmr]\d\w*-flex\.\w+         # AWS's flex types, which are not at full speed for ever
    | b\d{1,2}[a-z]{0,2}s(_|\b)    # Azure's B series, such as B2s and B2ats_v2
    | e2-(micro|small|medium) | f1-micro | g1-small   # Google's shared cores
    | ecs\.t[56]-[\w.]+            # Alibaba
    )
    """,
    re.IGNORECASE | re.VERBOSE,
)

BURSTS = "it is burstable, so it holds the measured rate only while its CPU credits last"
STEADY_TYPE = "measure an instance type that is not burstable"


def is_burstable(instance_type: str) -> bool:
    """Return whether the type runs at full speed only while it has CPU credits."""
    return not instance_type.startswith(UNLABELLED) and bool(_BURSTABLE.search(instance_type))
