"""Reports the attributes, regions, risk and identifiability of images."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from connectors.labelstudio.forms import Form
from connectors.media.images import ImageSource, UnreadableImageError
from hitl.advisor.identifiability import assess_identifiability, fit_identity_weights
from hitl.advisor.profiles import load_single_profile
from hitl.advisor.risk import RiskPredictor
from hitl.context import WorkspaceContext
from hitl.diagnostics.responses import load_responses
from hitl.inference.classifier_factory import load_active_classifier
from hitl.inference.image_encoding import EncodedImage, iter_encoded_images
from hitl.inference.localization import localize_attributes, to_pixel_box
from hitl.schemas.advisor import RiskMethod
from hitl.schemas.results import ImageError, Region, ScanResult


class Scanner:
    """Applies the active model with one privacy profile."""

    def __init__(self, context: WorkspaceContext, profile: str | Path, method: RiskMethod = RiskMethod.AP_PR) -> None:
        self.context = context
        self.classifier = load_active_classifier(context)
        self.profile = load_single_profile(context, profile)
        self._risk_predictor = RiskPredictor(context.database, self.classifier, self.profile, method)
        self._thresholds = self.classifier.training_metadata.compute_thresholds(context.settings.model.recall_target)
        self._columns = self.classifier.list_taxonomy_columns(context.taxonomy)
        with context.database.read_transaction() as session:
            responses = load_responses(session, [form for form in Form if form.supports_boxes])
        annotations = [response.annotation for response in responses]
        self._identity_weights = fit_identity_weights(context.taxonomy.attributes, annotations)

    def scan_images(self, sources: Sequence[ImageSource]) -> Iterator[ScanResult | ImageError]:
        for image in iter_encoded_images(self.context, self.classifier.feature_store, sources):
            if isinstance(image, ImageError):
                yield image
                continue
            try:
                yield self.scan_encoded_image(image)
            except UnreadableImageError as error:  # its metadata is damaged
                yield ImageError(str(image.source), str(error))

    def scan_encoded_image(self, image: EncodedImage) -> ScanResult:
        attribute_ids = self.classifier.attributes
        features = image.saliency_input.features
        probabilities = self.classifier.predict(features)[0]
        *scores, personal_data_score = probabilities.tolist()
        detected_columns = [column for column in self._columns if scores[column] >= self._thresholds[column]]
        detected_columns.sort(key=lambda column: -scores[column])
        detected_ids = [attribute_ids[column] for column in detected_columns]
        regions = self._find_regions(image, detected_columns, scores)

        # An output that is not in the taxonomy contributes no risk.
        probabilities[[column for column in range(len(scores)) if column not in self._columns]] = 0
        risk, reasons = self._risk_predictor.predict_risk(image.source, features, probabilities[:-1], detected_ids)
        region_attribute_ids = [region.attribute for region in regions]
        return ScanResult(
            path=str(image.source),
            scores={attribute_ids[column]: scores[column] for column in self._columns},
            found=detected_ids,
            regions=regions,
            risk=risk,
            reasons=reasons,
            identity=assess_identifiability(self._identity_weights, detected_ids, region_attribute_ids),
            personal_data=personal_data_score if self.classifier.training_metadata.has_personal_data_labels else None,
        )

    def _find_regions(self, image: EncodedImage, columns: list[int], scores: Sequence[float]) -> list[Region]:
        boxes_by_column = localize_attributes(self.context.taxonomy, self.classifier, image.saliency_input, columns)
        regions = []
        for column, scored_boxes in boxes_by_column.items():
            for corners, box_score in scored_boxes:
                box = to_pixel_box(corners, image.width, image.height)
                regions.append(Region(self.classifier.attributes[column], box, box_score * scores[column]))
        return regions
