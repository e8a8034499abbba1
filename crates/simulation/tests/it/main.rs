//! The simulation, on each store.
