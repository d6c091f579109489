from connectors.labelstudio.forms import AttributeOption, Form


def test_build_instructions_escapes_html():
    option = AttributeOption("a", name="<script>", description="<script>", whole_image=False)
    assert "<script>" not in Form.RELABELING.build_instructions([option])
