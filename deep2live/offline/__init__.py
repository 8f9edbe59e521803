"""Work on saved data: one resumable driver, its jobs, traces and exports."""
