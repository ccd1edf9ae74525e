"""nvidia-smi and Nsight Compute files: readers, the writer, analysis and reports."""
