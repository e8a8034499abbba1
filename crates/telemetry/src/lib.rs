//! Exports the work of abide agents as OpenTelemetry traces.
