"""The saved model, and the one path that runs it.

`Predictor.predict` takes named batches of values and returns a `Prediction`. Everything else builds on it:
`Translator` for image files, `Sampler` for latent codes, and `export` for ONNX.
"""
