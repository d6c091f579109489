<Header value="$form.question"/>
<RectangleLabels name="boxes" toName="image" value="$form.regions" canRotate="false" strokeWidth="2"/>
<Choices name="ticks" toName="image" value="$form.ticks" choice="multiple" showInline="true"/>
