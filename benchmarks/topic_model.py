"""Time SVI on latent Dirichlet allocation, whose cost is mostly gamma draws and their implicit gradients.

Run as `python benchmarks/topic_model.py`, or with `numpyro` as its argument where that is installed. Both use float64.
"""

import sys
import time

import numpy as np

DOCUMENTS, TOPICS, WORDS, LENGTH, STEPS = 200, 10, 500, 100, 200
PEER = sys.argv[1:] == ["numpyro"]

if PEER:
    import jax
    import numpyro as ppl
    import numpyro.distributions as dist
    from numpyro.infer import SVI, Trace_ELBO
    from numpyro.optim import Adam

    ppl.enable_x64()
else:
    import probgrad as ppl
    import probgrad.distributions as dist
    from probgrad.infer import SVI, Trace_ELBO
    from probgrad.optim import Adam

rng = np.random.default_rng(0)
chances = rng.dirichlet(np.full(TOPICS, 0.3), DOCUMENTS) @ rng.dirichlet(np.full(WORDS, 0.1), TOPICS)
COUNTS = rng.multinomial(LENGTH, chances)
START = rng.uniform(0.5, 1.5, (TOPICS, WORDS))


def model(counts):
    with ppl.plate("topics", TOPICS):
        words = ppl.sample("words", dist.Dirichlet(np.full(WORDS, 0.1)))
    with ppl.plate("documents", DOCUMENTS):
        shares = ppl.sample("shares", dist.Dirichlet(np.full(TOPICS, 0.3)))
        ppl.sample("counts", dist.Multinomial(LENGTH, shares @ words), obs=counts)


def guide(counts):
    positive = dist.constraints.positive
    with ppl.plate("topics", TOPICS):
        ppl.sample("words", dist.Dirichlet(ppl.param("by_topic", START, constraint=positive)))
    with ppl.plate("documents", DOCUMENTS):
        ppl.sample(
            "shares", dist.Dirichlet(ppl.param("by_document", np.ones((DOCUMENTS, TOPICS)), constraint=positive))
        )


def stepper():
    """A function that takes STEPS more steps, and returns their losses."""
    if not PEER:
        svi = SVI(model, guide, Adam(0.05), Trace_ELBO(), seed=0, progress=False, jit=True)
        return lambda: svi.run(STEPS, COUNTS).losses
    svi = SVI(model, guide, Adam(0.05), Trace_ELBO())
    scan = jax.jit(lambda state: jax.lax.scan(lambda state, _: svi.update(state, COUNTS), state, length=STEPS))
    states = [svi.init(jax.random.key(0), COUNTS)]

    def run():
        states[0], losses = scan(states[0])
        return np.asarray(losses)

    return run


run = stepper()
run()
seconds = []
for _ in range(3):
    start = time.process_time()
    losses = run()
    seconds.append(time.process_time() - start)
print(f"{min(seconds) / STEPS * 1e6:.0f} microseconds of CPU per step; loss {losses[-50:].mean():.0f}")
