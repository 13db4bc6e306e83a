"""What `vitalsd run` is made of: starting the job, watching it, and summing it up."""
