"""Running a script that was written for Keras: `python -m dnn run script.py`."""
