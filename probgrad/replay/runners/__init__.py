"""When to record a function and when to replay it: step after step, at many points, or under `jit`."""
