"""SavedModels: a folder with `saved_model.pb`, a checkpoint under `variables/`, and other files under `assets/`."""
