<Header value="$form.question"/>
<View className="meaning"><Header value="$form.meaning"/></View>
<Choices name="present" toName="image" choice="single-radio" showInline="true">
  <Choice value="Yes" alias="yes" hotkey="y"/>
  <Choice value="No" alias="no" hotkey="n"/>
  <Choice value="Unsure" alias="unsure" hotkey="s"/>
</Choices>
<View visibleWhen="choice-unselected" whenTagName="present" whenChoiceValue="no">
  <Header value="How well does the highlight cover it?"/>
  <View className="meaning"><Header value="A rating alone counts as yes."/></View>
  <Choices name="coverage" toName="image" choice="single-radio">
    <Choice value="Wrong place" alias="0" hotkey="0"/>
    <Choice value="A small part of it" alias="1" hotkey="1"/>
    <Choice value="Most of it" alias="2" hotkey="2"/>
    <Choice value="It fits" alias="3" hotkey="3"/>
    <Choice value="All of it and a little more" alias="4" hotkey="4"/>
    <Choice value="All of it and much more" alias="5" hotkey="5"/>
  </Choices>
</View>
<View className="aside">
  <TextArea name="remarks" toName="image" rows="1" maxSubmissions="1" editable="true" showSubmitButton="false" placeholder="What does it highlight instead? (optional)"/>
</View>
