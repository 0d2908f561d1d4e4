"""From a source to a spectrum. `fit.solve` tries the solvers that `plan.plan` lists."""
