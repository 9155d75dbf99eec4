"""From a recorded tape to a flat program, and the rules for when to trust it. Nothing here knows about probability.

recorder -> graph -> passes -> lower -> program -> machine; `driver` decides when to record and when to replay.
"""
