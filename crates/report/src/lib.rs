//! One offline HTML page about a finished spike sorting.
