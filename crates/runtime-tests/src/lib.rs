//! Every spikecube kernel against its host implementation, on each enabled backend.
