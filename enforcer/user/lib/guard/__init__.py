"""What a run may not change on the host unasked, and the one door that every change passes."""
