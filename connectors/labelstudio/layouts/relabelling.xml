{marks}
<View className="meaning"><Header value="Unsure about any of them? (optional)"/></View>
<Choices name="unsure" toName="image" value="$form.attributes" choice="multiple" layout="select"/>
{judgement}
{identifiers}
