"""Time one workload in one library and print a JSON line.

    PPL=probgrad python time_svi.py logistic
    PPL=numpyro  python time_svi.py logistic

first_s   import, set-up, any compilation and the first STEPS steps, in a fresh process
step_us   one step once warm: the best of five runs, or of those begun within 1.5 s
          (NumPyro: a jitted lax.scan, its fastest form)
loss      mean loss over the last tenth of the first run; the two libraries should agree
"""

import json
import sys
import time

start = time.perf_counter()
import numpy as np  # noqa: E402
import workloads  # noqa: E402

name = sys.argv[1]
model, guide, args = workloads.build(name)
STEPS = workloads.STEPS[name]
RATE = 0.001 if name in ("vae", "conv_vae", "recurrent") else 0.01

if workloads.PPL == "numpyro":
    import jax
    from numpyro.infer import SVI, Trace_ELBO
    from numpyro.optim import Adam

    svi = SVI(model, guide, Adam(RATE), Trace_ELBO())
    state = svi.init(jax.random.PRNGKey(0), *args)

    @jax.jit
    def steps(state, *args):
        return jax.lax.scan(lambda s, _: svi.update(s, *args), state, None, STEPS)

    def run():
        global state
        state, losses = steps(state, *args)
        return np.asarray(losses)
else:
    from probgrad.infer import SVI, Trace_ELBO
    from probgrad.optim import Adam

    svi = SVI(model, guide, Adam(RATE), Trace_ELBO(), seed=0, progress=False, jit=True)

    def run():
        return np.asarray(svi.run(STEPS, *args).losses)


loss = float(run()[-STEPS // 10 :].mean())
first = time.perf_counter() - start
times = []
while len(times) < 5 and sum(times) < 1.5:
    t = time.perf_counter()
    run()
    times.append(time.perf_counter() - t)
print(
    json.dumps(
        {
            "name": name,
            "first_s": round(first, 3),
            "step_us": round(min(times) / STEPS * 1e6, 2),
            "loss": round(loss, 2),
        }
    )
)
