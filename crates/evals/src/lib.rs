//! Runs a project's evals, and checks what its agent did.
