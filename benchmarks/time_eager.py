"""Time an SVI step with no replay or compilation, and print a JSON line.

    PPL=probgrad python time_eager.py logistic     (jit=False, with all its checks)
    PPL=pyro     python time_eager.py logistic     (a port of the workload, validation off)

step_us is the best of five runs of STEPS steps.
"""

import json
import os
import sys
import timeit

STEPS, name = 40, sys.argv[1]

if os.environ.get("PPL") == "pyro":
    from pyro.infer import SVI, Trace_ELBO
    from pyro.optim import Adam
    from pyro_workloads import build

    model, guide, args = build(name)
    svi = SVI(model, guide, Adam({"lr": 0.01}), Trace_ELBO())
else:
    from workloads import build

    from probgrad.infer import SVI, Trace_ELBO
    from probgrad.optim import Adam

    model, guide, args = build(name)
    svi = SVI(model, guide, Adam(0.01), Trace_ELBO(), seed=0, jit=False)

seconds = min(timeit.repeat(lambda: svi.step(*args), number=STEPS, repeat=25))
print(json.dumps({"name": name, "step_us": round(seconds / STEPS * 1e6, 2)}))
