from dnn.models.cloning import clone_model as clone_model
from dnn.models.cloning import model_from_json as model_from_json
from dnn.models.model import Model as Model
from dnn.models.sequential import Sequential as Sequential
from dnn.saving import load_model as load_model
from dnn.saving import save_model as save_model
