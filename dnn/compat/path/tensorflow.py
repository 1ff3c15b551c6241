from dnn.compat import aliases

aliases.replace(__name__)
