"""The cluster's queue, its nodes, and the hand-over of jobs to them."""
