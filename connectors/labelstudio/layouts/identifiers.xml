<View visibleWhen="choice-selected" whenTagName="personal_data" whenChoiceValue="yes">
  <Header value="Which attributes identify a person?"/>
  <Choices name="identifying" toName="image" value="$form.attributes" choice="multiple" layout="select"/>
  <Header value="Without those, could a person still be identified?"/>
  <Choices name="still_identifiable" toName="image" choice="single-radio" showInline="true">
    <Choice value="Still identifiable" alias="yes" hotkey="shift+y"/>
    <Choice value="No longer" alias="no" hotkey="shift+n"/>
  </Choices>
</View>
<View className="aside">
  <TextArea name="remarks" toName="image" rows="1" maxSubmissions="1" editable="true" showSubmitButton="false" placeholder="Remarks (optional). Do not copy personal data here."/>
</View>
