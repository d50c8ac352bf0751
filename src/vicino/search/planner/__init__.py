"""Cost-based engine selection. Costs are counted, not timed, so a choice is repeatable.

planner      decides when to plan: a segment starts on NumPy, and replans as queries accumulate
selector     the selection loop: build the cheapest untried plan, measure it, keep the best
plans        enumerates the registry's engines with their estimated costs
statistics   lazily computed statistics of the data, which those estimates need
"""
