//! Follows Intel PT into every kind of code and through every kind of event, on recordings built from specifications.

mod support;

mod intel_pt {
    mod bare;
    mod case;
    mod companions;
    mod deferral;
    mod events;
    mod functions;
    mod guests;
    mod kernel;
    mod stacks;
    mod untimed;
    mod user;
}
