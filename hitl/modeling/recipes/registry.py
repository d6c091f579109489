"""Loads recipes by reference."""

from dataclasses import replace

from hitl.context import WorkspaceContext
from hitl.core.names import normalize_name
from hitl.core.plugins import PluginRegistry, make_absolute_reference
from hitl.inference.classifier import Classifier
from hitl.inference.model_spec import ModelSpec, RecipeName, make_relative_reference
from hitl.modeling.recipes.base import Recipe, RecipeOptions
from hitl.modeling.recipes.linear import ExternalModelRecipe

RECIPES = PluginRegistry[Recipe](
    "hitl.recipes",
    Recipe,
    {
        RecipeName.PATCH: "hitl.modeling.recipes.patch:PatchRecipe",
        RecipeName.FINETUNE: "hitl.modeling.recipes.patch:FinetuneRecipe",
        RecipeName.SVM: "hitl.modeling.recipes.linear:SvmRecipe",
        RecipeName.CNN: "hitl.modeling.recipes.linear:CnnRecipe",
    },
)


def create_recipe_spec(context: WorkspaceContext, reference: str, options: RecipeOptions) -> ModelSpec:
    """Returns the spec for `train --recipe`. It records `reference`, so that retraining uses the same recipe."""
    reference = make_absolute_reference(reference, context.paths.root)
    spec = RECIPES.load(reference).create_spec(context, options)
    if normalize_name(reference) in RECIPES.built_ins:
        return spec
    return replace(spec, recipe=make_relative_reference(reference, context.paths.root))


def load_recipe(context: WorkspaceContext, spec: ModelSpec) -> Recipe:
    if spec.is_external:  # not in the registry, since `train --recipe` cannot select it
        return ExternalModelRecipe()
    return RECIPES.load(make_absolute_reference(spec.recipe, context.paths.root))


def build_classifier(context: WorkspaceContext, spec: ModelSpec) -> Classifier:
    """Returns the model of `spec` before its head is fitted."""
    return load_recipe(context, spec).build_classifier(context, spec)
